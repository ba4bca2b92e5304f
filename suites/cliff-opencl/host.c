// Builds transport.cl at run time, and runs it on the first GPU, or else on any device.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 64, MEDIA = 4, PHOTONS_PER_ITEM = 16 };

static cl_int status;

static void check(const char *doing) {
  if (status != CL_SUCCESS) fprintf(stderr, "OpenCL error %d while %s\n", status, doing), exit(1);
}

static cl_device_id first_device(cl_device_type type) {
  cl_platform_id platforms[16];
  cl_uint count = 0;
  cl_device_id device;
  clGetPlatformIDs(16, platforms, &count);
  for (cl_uint i = 0; i < count && i < 16; i++)
    if (clGetDeviceIDs(platforms[i], type, 1, &device, NULL) == CL_SUCCESS) return device;
  return NULL;
}

int main(void) {
  static char source[1 << 16], options[64];
  static unsigned char media[SIDE * SIDE * SIDE];
  FILE *file = fopen("transport.cl", "r");
  if (!file || !fread(source, 1, sizeof source - 1, file)) return perror("transport.cl"), 1;
  for (unsigned i = 0; i < sizeof media; i++) media[i] = (i * 2654435761u >> 16) % MEDIA;

  cl_device_id gpu = first_device(CL_DEVICE_TYPE_GPU), device = gpu ? gpu : first_device(CL_DEVICE_TYPE_ALL);
  size_t items = gpu ? 1 << 17 : 1 << 9, group = gpu ? 128 : 8;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  check("opening a device");
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
  cl_program program = clCreateProgramWithSource(context, 1, (const char *[]){source}, NULL, &status);
  snprintf(options, sizeof options, "-DSIDE=%d -DMEDIA=%d", SIDE, MEDIA);
  status = clBuildProgram(program, 1, &device, options, NULL, NULL);
  check("building transport.cl");

  cl_kernel kernel = clCreateKernel(program, "transport", &status);
  cl_mem device_media = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof media, media, &status);
  cl_mem device_totals = clCreateBuffer(context, CL_MEM_WRITE_ONLY, items * sizeof(cl_float2), NULL, &status);
  clSetKernelArg(kernel, 0, sizeof device_media, &device_media);
  clSetKernelArg(kernel, 1, sizeof device_totals, &device_totals);
  clSetKernelArg(kernel, 2, sizeof(cl_int), &(cl_int){PHOTONS_PER_ITEM});
  status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL);
  check("launching");
  cl_float2 *totals = calloc(items, sizeof *totals);
  status = clEnqueueReadBuffer(queue, device_totals, CL_TRUE, 0, items * sizeof *totals, totals, 0, NULL, NULL);
  check("running");

  double absorbed = 0, escaped = 0, photons = (double)items * PHOTONS_PER_ITEM;
  for (size_t i = 0; i < items; i++) absorbed += totals[i].s[0], escaped += totals[i].s[1];
  printf("absorbed=%.6f escaped=%.6f\n", absorbed / photons, escaped / photons);
}
