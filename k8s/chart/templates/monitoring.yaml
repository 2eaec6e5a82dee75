{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: gpu-bailiff, namespace: gpu-bailiff, labels: {{ toJson $monitoring.labels }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpu-bailiff}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true # `namespace` is the holder's, not ours
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: gpu-bailiff, namespace: gpu-bailiff, labels: {{ toJson $monitoring.labels }}}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-bailiff-grafana
  namespace: gpu-bailiff
  labels: {{ toJson (merge (dict "grafana_dashboard" "1") $monitoring.labels) }}
data:
  gpu-bailiff.json: {{ .Files.Get "files/grafana.json" | toJson }}
{{- end }}
