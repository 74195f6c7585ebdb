# Fetch data, train and profile side by side, then publish.
apiVersion: flow.volcano.sh/v1alpha1
kind: JobFlow
metadata:
  name: model
  annotations:
    orchestrator.dev/retries: fetch=2
spec:
  jobRetainPolicy: retain
  flows:
    - name: fetch
    - name: train
      dependsOn: {targets: [fetch]}
      patch:
        jobSpec:
          tasks: [{name: worker, replicas: 3}]
    - name: profile
      dependsOn: {targets: [fetch]}
    - name: publish
      dependsOn: {targets: [train, profile]}
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: train
spec:
  plugins: {pytorch: []}
  policies: [{event: PodFailed, action: RestartJob}]
  tasks:
    - name: master
      replicas: 1
      policies: [{event: TaskCompleted, action: CompleteJob}]
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, command: [sleep, "5"]}]
    - name: worker
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, command: [sleep, "3600"]}]
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: fetch
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, command: [sleep, "2"]}]
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: profile
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, command: [sleep, "2"]}]
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: publish
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: busybox, command: [sleep, "2"]}]
