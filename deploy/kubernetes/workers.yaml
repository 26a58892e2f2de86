# Needs the KubeRay operator. `frlm cluster ray` asks for actors, and Ray's autoscaler for pods.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: workers
spec:
  rayVersion: 2.61.0  # as in the Containerfile
  authOptions: {mode: token, secretName: ray-token}
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # keeps actors off the head
    template:
      spec:
        containers:
          - name: ray
            image: frlm
            ports:
              - {name: gcs, containerPort: 6379}
              - {name: client, containerPort: 10001}
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {cpu: "1", memory: 4Gi}
  workerGroupSpecs:
    - groupName: models
      replicas: 2
      minReplicas: 2
      maxReplicas: 50
      rayStartParams: {}
      template:
        spec:
          containers:
            # For `--gpus 1`, add `nvidia.com/gpu: 1` to the limits. A model's API key goes in `env`.
            - name: ray
              image: frlm
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "1", memory: 4Gi}
---
# Whoever can use Ray can run code on it and read the workers' invite, so this backs up the token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workers
spec:
  podSelector:
    matchLabels: {ray.io/cluster: workers}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: workers}
    - from:
        - podSelector:
            matchLabels: {app: conductor}
      ports:
        - port: 10001
