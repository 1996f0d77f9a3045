apiVersion: v1
kind: ConfigMap
metadata:
  name: afstream
data:
  AFSTREAM_BOOTSTRAP: kafka.default.svc:9092
  AFSTREAM_APP: afstream
  # The probes need this port. A service link can replace the image's value, but not this one.
  AFSTREAM_METRICS_PORT: "9464"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: afstream
spec:
  # No replicas: scaling.yaml sets them. A worker keeps its state in Kafka, so it needs no volume or stable identity.
  selector:
    matchLabels: {app.kubernetes.io/name: afstream}
  template:
    metadata:
      labels: {app.kubernetes.io/name: afstream}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # The worker uses no service links, and ignores those of a Service named afstream-*.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # numba reads its cache only from a writable directory.
      initContainers:
        - name: copy-kernels
          image: afstream:0.1.0
          command: [cp, -R, /opt/kernels/., /kernels]
          volumeMounts:
            - {name: kernels, mountPath: /kernels}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: afstream:0.1.0
          args: [run]
          envFrom:
            - configMapRef: {name: afstream}
            - secretRef: {name: afstream, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: kernels, mountPath: /opt/kernels}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: kernels, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: afstream
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: afstream}
