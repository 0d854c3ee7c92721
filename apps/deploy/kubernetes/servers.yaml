apiVersion: v1
kind: Service
metadata:
  name: shardwire-server
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: shardwire, app.kubernetes.io/component: server}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardwire-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: shardwire, app.kubernetes.io/component: server}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shardwire-server
spec:
  replicas: 3 # Keep this above the scheduler's --replicas, or drains are refused.
  serviceName: shardwire-server
  podManagementPolicy: Parallel # Dead servers' replacements may have to wait for each other.
  minReadySeconds: 30 # A server is ready before it has its rows and copies back.
  selector:
    matchLabels: &labels {app.kubernetes.io/name: shardwire, app.kubernetes.io/component: server}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would add variables that start with SHARDWIRE_.
      terminationGracePeriodSeconds: 600 # The time that a drain may take.
      affinity: # Two servers on one host might hold both copies of a row.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *labels
      securityContext:
        runAsNonRoot: true
        fsGroup: 10000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: shardwire
          command: [shardwire, server]
          args:
            - --scheduler=shardwire-scheduler:7000
            - --listen=[$(POD_IP)]:7100
            - --probes=[$(POD_IP)]:8080
            - --shards=2
            - --add
            - --drain-on-term
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: SHARDWIRE_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: SHARDWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: shardwire, key: token}
          ports:
            - {name: health, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: health}
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 5 # A server that hangs cannot drain.
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /var/lib/shardwire/checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: shardwire-checkpoints}
