# A parameter server and three workers. The job succeeds once every worker has, and the server is then stopped.
apiVersion: frameworkcontroller.microsoft.com/v1
kind: Framework
metadata:
  name: training
spec:
  executionType: Start
  retryPolicy: {fancyRetryPolicy: true, maxRetryCount: 1}
  taskRoles:
    - name: server
      taskNumber: 1
      frameworkAttemptCompletionPolicy: {minFailedTaskCount: 1, minSucceededTaskCount: -1}
      task:
        pod:
          spec:
            restartPolicy: Never
            containers:
              - {name: main, image: busybox, command: [sleep, "3600"]}
    - name: worker
      taskNumber: 3
      frameworkAttemptCompletionPolicy: {minFailedTaskCount: 1, minSucceededTaskCount: 3}
      task:
        retryPolicy: {fancyRetryPolicy: true, maxRetryCount: 2}
        podGracefulDeletionTimeoutSec: 600
        pod:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: busybox
                command: [sh, -c, "echo shard {{FC_TASK_INDEX}} && sleep 1{{FC_TASK_INDEX}}"]
