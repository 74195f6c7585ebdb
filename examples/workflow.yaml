# Needs nothing but the workflow controller. With Chaos Mesh installed, put a fault in the place of `soak`.
apiVersion: chaos-mesh.org/v1alpha1
kind: Workflow
metadata:
  name: drill
spec:
  entry: drill
  templates:
    - name: drill
      templateType: Serial
      deadline: 5m
      children: [probe, report]
    - name: probe
      templateType: Task
      task:
        container: {name: main, image: busybox, command: [sh, -c, "sleep 3 && echo healthy"]}
      conditionalBranches:
        - {target: soak, expression: 'exitCode == 0 && stdout contains "healthy"'}
        - {target: report, expression: exitCode != 0}
    - name: soak
      templateType: Suspend
      deadline: 15s
    - name: report
      templateType: Task
      task:
        container: {name: main, image: busybox, command: [echo, the drill is over]}
