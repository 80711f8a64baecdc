# Runs one task in each pod of an indexed Job. The pods meet the `restricted` Pod Security Standard.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ringfence-tasks
data:
  0.toml: |
    [agent]
    prompt = "Fix the compiler's warnings."
    timeout = "30m"
  1.toml: |
    [agent]
    prompt = "Add tests for the parser."
    timeout = "30m"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ringfence-tasks
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # A task that fails is not tried again, and does not stop the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 3600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: task
          # It has ringfence, git, codex and the project's tools.
          image: example.com/ringfence-tasks:1
          command: [bash, -ec]
          args:
            - |
              mkdir -p "$HOME"
              printenv OPENAI_API_KEY | codex login --with-api-key
              unset OPENAI_API_KEY
              git clone --quiet https://example.com/project.git /scratch/project
              cd /scratch/project
              cp "/tasks/$JOB_COMPLETION_INDEX.toml" /scratch/task.toml
              exec ringfence task /scratch/task.toml --harness codex --output "/results/$JOB_COMPLETION_INDEX"
          env:
            - { name: HOME, value: /scratch/home }
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: { name: ringfence-tasks, key: api-key }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: tasks, mountPath: /tasks, readOnly: true }
            - { name: scratch, mountPath: /scratch }
            - { name: tmp, mountPath: /tmp }
            - { name: var-tmp, mountPath: /var/tmp }
            - { name: results, mountPath: /results }
      volumes:
        - { name: tasks, configMap: { name: ringfence-tasks } }
        - { name: scratch, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: var-tmp, emptyDir: {} }
        - { name: results, persistentVolumeClaim: { claimName: ringfence-results } }
