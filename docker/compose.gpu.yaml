# Adds the machine's GPUs: docker compose -f compose.yaml -f compose.gpu.yaml up. It needs NVIDIA's container toolkit.
services:
  perfbisect:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
