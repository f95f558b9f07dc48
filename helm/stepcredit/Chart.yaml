apiVersion: v2
name: stepcredit
description: Reinforcement learning for multi-step LLM agents, as a service on KubeRay
type: application
version: 0.1.0
appVersion: "0.1.0"
# The scheduler is a sidecar container, which Kubernetes enables by default from 1.29.
kubeVersion: ">=1.29.0-0"
