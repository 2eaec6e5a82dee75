{{- with .Values.policy }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-bailiff-policy
  namespace: gpu-bailiff
  annotations:
    helm.sh/resource-policy: keep
data:
  policy.yaml: {{ ternary . (toYaml .) (kindIs "string" .) | toJson }}
{{- end }}
