# Written once, and translated for whichever sharing stack the policy names. On vcuda it bursts to the limit.
# requests.sharing: vcuda
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portable
spec:
  selector:
    matchLabels: {app: portable}
  template:
    metadata:
      labels: {app: portable}
      annotations:
        gpu-bailiff/gpu-memory: 10Gi
    spec:
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            requests:
              nvidia.com/gpu: 0.3
            limits:
              nvidia.com/gpu: 0.9
