# Gives the jobs this machine's GPUs. Add it after compose.yaml, with a second --file.
services:
  scheduler:
    build: {dockerfile: deploy/Dockerfile.cuda}
    shm_size: 64gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
