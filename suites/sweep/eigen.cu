// Each thread propagates a 6 x 6 covariance through a linear model, with Eigen's fixed-size matrices.
#define EIGEN_DONT_VECTORIZE
#include <Eigen/Core>

#include "driver.cuh"

using Matrix = Eigen::Matrix<float, 6, 6>;
constexpr int TRACKS = 1 << 16;

__global__ void propagate(const float *in, float *out) {
  int track = blockIdx.x * blockDim.x + threadIdx.x;
  Matrix model = Eigen::Map<const Matrix>(in + track * Matrix::SizeAtCompileTime) / 6.0f;
  Matrix covariance = Matrix::Identity(), half;
  for (int step = 0; step < 64; step++) {
    half = model.lazyProduct(covariance);
    covariance = half.lazyProduct(model.transpose()) + Matrix::Identity();
  }
  out[track] = covariance.trace();
}

int main() { return drive(propagate, TRACKS / 128, 128, TRACKS * Matrix::SizeAtCompileTime, TRACKS); }
