# Half a card.
# requests.sharing: kai
apiVersion: v1
kind: Pod
metadata:
  name: kai
  labels:
    kai.scheduler/queue: default-queue
  annotations:
    gpu-fraction: "0.5"
spec:
  schedulerName: kai-scheduler
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
