apiVersion: v2
name: copse
description: Keeps a team of AI bots organised, bounded and moving
type: application
version: 0.2.0
appVersion: 0.2.0
# The first Kubernetes version that enables gRPC probes and matchLabelKeys by default.
kubeVersion: ">=1.27.0-0"
