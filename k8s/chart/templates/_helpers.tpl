{{- define "labels" -}}
app.kubernetes.io/name: gpu-bailiff
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "webhook.port" -}}
{{- $port := .Values.webhook.port | default 8443 | int }}
{{- if or (lt $port 1024) (gt $port 65535) (eq $port 8080) }}
{{- fail "webhook.port must be from 1024 to 65535, as the webhook is not root, and not 8080, which serves the metrics" }}
{{- end }}
{{- $port }}
{{- end }}

{{/* The pod spec of any of the services. Takes root, component and args. */}}
{{- define "pod" -}}
{{- $values := .root.Values -}}
serviceAccountName: gpu-bailiff-{{ .component }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "labels" .component | nindent 8 }}
securityContext:
  {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
  {{- range $key, $value := merge (dict) ($values.podSecurityContext | default dict) $restricted }}
  {{- if not (kindIs "invalid" $value) }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
containers:
  - name: {{ .component }}
    image: {{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args: {{ toJson .args }}
    {{- with $values.env }}
    env:
      {{- range $name, $value := . }}
      - {name: {{ quote $name }}, value: {{ quote $value }}}
      {{- end }}
    {{- end }}
    ports:
      - {name: metrics, containerPort: 8080}
      {{- if eq .component "webhook" }}
      - {name: https, containerPort: {{ include "webhook.port" .root }}}
      {{- else if eq .component "portal" }}
      - {name: http, containerPort: 8788}
      {{- end }}
    startupProbe:
      httpGet: {path: /healthz, port: metrics}
      periodSeconds: 2
      failureThreshold: 60
    livenessProbe:
      httpGet: {path: /healthz, port: metrics}
      timeoutSeconds: 10
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: metrics}
      periodSeconds: 5
      timeoutSeconds: 5
    resources: {{ toJson (get $values .component).resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
volumes:
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}

{{/* An account, bound to the ClusterRole and the Role of its own name. */}}
{{- define "account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ . }}, namespace: gpu-bailiff}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: gpu-bailiff}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ . }}, namespace: gpu-bailiff}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: gpu-bailiff}
{{- end }}
