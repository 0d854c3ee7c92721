apiVersion: v1
kind: Service
metadata:
  name: shardwire-scheduler
spec:
  selector: {app.kubernetes.io/name: shardwire, app.kubernetes.io/component: scheduler}
  ports:
    - {name: scheduler, port: 7000, targetPort: scheduler}
    - {name: metrics, port: 9400, targetPort: metrics}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shardwire-scheduler
spec:
  replicas: 1
  serviceName: shardwire-scheduler
  selector:
    matchLabels: &labels {app.kubernetes.io/name: shardwire, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would add variables that start with SHARDWIRE_.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: shardwire
          command: [shardwire, scheduler]
          args:
            - --listen=[$(POD_IP)]:7000
            - --probes=[$(POD_IP)]:8080
            - --servers=3
            - --replicas=2
            - --state-dir=/var/lib/shardwire/state
            - --save-to=/var/lib/shardwire/checkpoints
            - --save-every=600
            - --save-keep=3
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: SHARDWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: shardwire, key: token}
            # These are variables so that commands under `kubectl exec` need no flags.
            - {name: SHARDWIRE_METRICS, value: "[$(POD_IP)]:9400"}
            - {name: SHARDWIRE_SCHEDULER, value: "[$(POD_IP)]:7000"}
          ports:
            - {name: scheduler, containerPort: 7000}
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: health}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/shardwire/state}
            - {name: checkpoints, mountPath: /var/lib/shardwire/checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: shardwire-checkpoints}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
