# The conductor is one process with one volume. Do not raise `replicas`.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: conductor
spec:
  replicas: 1
  serviceName: conductor
  selector:
    matchLabels: {app: conductor}
  template:
    metadata:
      labels: {app: conductor}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch  # or each start would make the keys group-readable
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: conductor
          image: frlm
          args: [conductor, --listen, "0.0.0.0:7465", --http, "0.0.0.0:7466"]
          ports:
            - {name: nodes, containerPort: 7465}
            - {name: http, containerPort: 7466}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
        # It shares the conductor's FRLM_HOME, to make invites and to watch the queue.
        - name: cluster
          image: frlm
          args:
            - cluster
            - ray
            - --workers=2:50
            - --model=$(MODEL)
            - --address=ray://workers-head-svc:10001
            - --conductor=conductor:7465
          env:
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: ray-token, key: auth_token}
          envFrom:
            - configMapRef: {name: frlm}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]  # block storage: SQLite's WAL does not work over NFS
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: conductor
spec:
  selector: {app: conductor}
  # The pod is not ready while Ray is down, and other workers must still reach the conductor.
  publishNotReadyAddresses: true
  ports:
    - {name: nodes, port: 7465, targetPort: nodes}
    - {name: http, port: 7466, targetPort: http}
