# Two whole cards.
# requests.sharing: volcano-number
apiVersion: v1
kind: Pod
metadata:
  name: volcano-number
spec:
  schedulerName: volcano
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          volcano.sh/gpu-number: 2
