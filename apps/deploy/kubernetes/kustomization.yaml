apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [checkpoints.yaml, scheduler.yaml, servers.yaml]
images:
  - name: shardwire
    newName: registry.example.com/shardwire
    newTag: 0.2.0
