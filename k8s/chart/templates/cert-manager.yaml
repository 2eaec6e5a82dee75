{{- if .Values.certManager.enabled }}
# A CA of its own, so that renewing the leaf does not change the caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: gpu-bailiff-root, namespace: gpu-bailiff}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: gpu-bailiff-ca, namespace: gpu-bailiff}
spec:
  isCA: true
  commonName: gpu-bailiff CA
  duration: 87600h
  secretName: gpu-bailiff-ca
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: gpu-bailiff-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: gpu-bailiff-ca, namespace: gpu-bailiff}
spec:
  ca: {secretName: gpu-bailiff-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: gpu-bailiff-webhook, namespace: gpu-bailiff}
spec:
  secretName: gpu-bailiff-webhook-tls
  dnsNames: [gpu-bailiff-webhook.gpu-bailiff.svc]
  issuerRef: {name: gpu-bailiff-ca}
{{- end }}
