apiVersion: v2
name: hangar
description: Runs Kubernetes control planes as pods, and attaches workers to them
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [hosted-control-planes, hypershift, kubevirt]
