# orchestrator submit -f examples/replace.yaml --wait
id: patch-node-2
candidates: [node-2]
launch: true
method: drift
timeout: 5m
