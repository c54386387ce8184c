# One server with its embedded database. docs/reference/kubernetes.md says what to set first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access.yaml
  - server.yaml
configMapGenerator:
  - name: muster
    namespace: muster
    files: [config.yaml]
