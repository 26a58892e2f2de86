# Set the image and the model here, then: kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: frlm
resources:
  - namespace.yaml
  - conductor.yaml
  - workers.yaml
  - validators.yaml
images:
  - name: frlm
    newName: registry.example/frlm
    newTag: 0.2.0
configMapGenerator:
  - name: frlm
    literals:
      - MODEL=openai:qwen3@http://vllm:8000/v1
