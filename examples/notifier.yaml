# Post every event to a service of yours, as a CloudEvent.
apiVersion: orchestrator.dev/v1alpha1
kind: Notifier
metadata: {name: events}
spec:
  cloudEvents:
    url: http://receiver.platform.svc/events
    secretHeaders:
      Authorization: {name: receiver, key: authorization}
