# The scheduler and all servers mount this, so its storage class must support ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shardwire-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
