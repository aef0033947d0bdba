apiVersion: v2
name: callgate
description: A gateway that makes self-hosted models call tools exactly as OpenAI's API does
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
