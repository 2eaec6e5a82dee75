# One replica of a card. Where the plugin does not rename shared resources, ask for nvidia.com/gpu.
# requests.sharing: time-slicing
apiVersion: v1
kind: Pod
metadata:
  name: time-slicing
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu.shared: 1
