apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleet
resources:
  - cluster.yaml
configMapGenerator:
  - name: manifests
    files:
      - tenants.yaml
secretGenerator:
  # Empty, so that the example runs as it is. Keep a real one sealed, or in a secret store.
  - name: pull-secret
    type: kubernetes.io/dockerconfigjson
    literals:
      - .dockerconfigjson={"auths":{}}
generatorOptions:
  # Hangar notices edits by itself.
  disableNameSuffixHash: true
configurations:
  - references.yaml
