apiVersion: v2
name: gpu-bailiff
description: Checks GPU requests at admission and takes idle GPUs back, with notice.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
