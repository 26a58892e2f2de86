# A validator runs programs' check functions, so each pod is a microVM. These pods wait for the
# Secret `validator-invite`: docs/operations.md has the command that makes it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: validators
spec:
  replicas: 2
  selector:
    matchLabels: {app: validator}
  template:
    metadata:
      labels: {app: validator}
    spec:
      # Kata Containers on Firecracker, as kata-deploy names it. `kata-qemu` is the other usual one.
      runtimeClassName: kata-fc
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70  # SIGTERM drains for up to 60 s
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: validator
          image: frlm
          args: [validator, --model=$(MODEL)]
          env:
            - name: FRLM_INVITE
              valueFrom:
                secretKeyRef: {name: validator-invite, key: code}
          envFrom:
            - configMapRef: {name: frlm}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          emptyDir: {}
