{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-bailiff
  labels:
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
