# A fleet: one folder for each cluster, each a few changes to a shared base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - clusters/staging
  - clusters/production
