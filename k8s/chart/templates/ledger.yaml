{{- /* A fixed set of names, so that RBAC alone keeps the reaper from changing any other ConfigMap. */}}
{{- $names := list "gpu-bailiff-ledger-head" "gpu-bailiff-ledger-findings" }}
{{- range until 96 }}{{ $names = append $names (printf "gpu-bailiff-ledger-%02d" .) }}{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpu-bailiff-ledger, namespace: gpu-bailiff}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, patch]
    resourceNames: [{{ join ", " $names | wrap 100 | indent 6 | trim }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpu-bailiff-ledger, namespace: gpu-bailiff}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-bailiff-ledger}
subjects:
  - {kind: ServiceAccount, name: gpu-bailiff-reaper, namespace: gpu-bailiff}
---
# Bound to nobody. It is all that `gpu-bailiff report` needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpu-bailiff-report, namespace: gpu-bailiff}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
    resourceNames: [{{ prepend $names "gpu-bailiff-policy" | join ", " | wrap 100 | indent 6 | trim }}]
