# Needs KEDA. It reads the group's lag from the brokers, and never runs more workers than partitions.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: afstream
spec:
  scaleTargetRef:
    name: afstream
  # Never zero: pending events must expire on an idle stream too.
  minReplicaCount: 1
  maxReplicaCount: 16
  advanced:
    horizontalPodAutoscalerConfig:
      # Scaling causes a rebalance and a restore, during which lag grows. The windows outlast that.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 120}
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.default.svc:9092
        consumerGroup: afstream
        topic: afstream.features
        lagThreshold: "500000"
        offsetResetPolicy: earliest
