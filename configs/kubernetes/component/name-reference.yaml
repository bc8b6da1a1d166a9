# Keeps a Deployment's run id in step with an overlay's namePrefix and nameSuffix.
nameReference:
  - kind: Deployment
    fieldSpecs:
      - kind: Deployment
        path: spec/template/metadata/annotations/agent-sidecar-deployment
