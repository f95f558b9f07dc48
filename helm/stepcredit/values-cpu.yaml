# A trial on one node with 6 CPUs and 16 GiB, such as kind or minikube. It can run the demo job.
storage:
  volume: {accessMode: ReadWriteOnce, size: 10Gi}
modelCache:
  enabled: true
  volume: {accessMode: ReadWriteOnce, size: 10Gi}
api:
  replicas: 1
ray:
  head:
    resources:
      requests: {cpu: 500m, memory: 3Gi}
      limits: {memory: 3Gi}
workers:
  cpu: {maxReplicas: 1, cpus: 2, memory: 8Gi}
redis:
  size: 1Gi
