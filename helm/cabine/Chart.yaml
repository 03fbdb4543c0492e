apiVersion: v2
name: cabine
description: The gateway between a bank's core and the SPI, the settlement system of Pix
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
