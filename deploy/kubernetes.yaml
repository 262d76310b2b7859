# Two nodes on one PostgreSQL database. docs/containers.md has the Secrets that this expects.
apiVersion: v1
kind: ConfigMap
metadata:
  name: oxios
data:
  config.toml: |
    version = 1
    listen = ["unix:/var/lib/oxios/home/kernel.sock", "tls://0.0.0.0:7443"]
    drain = "20s"

    [tls]
    certificate = "/etc/oxios/tls/tls.crt"
    key = "/etc/oxios/tls/tls.key"

    [log]
    format = "json"

    [metrics]
    listen = "0.0.0.0:9464"

    [database]
    url = "postgresql://oxios@db.example.com/oxios?sslmode=verify-full&sslrootcert=/etc/oxios/database/ca.crt"
    password_file = "/etc/oxios/database/password"
    advertise = "tls://${POD_NAME}.oxios-nodes.${POD_NAMESPACE}.svc:7443"
---
# Any ready node. It picks one for each connection, and passes TLS through.
apiVersion: v1
kind: Service
metadata:
  name: oxios
spec:
  selector:
    app.kubernetes.io/name: oxios
  ports:
    - name: grpc
      port: 7443
      targetPort: grpc
---
# A name for each node, also while it drains: the address that it advertises.
apiVersion: v1
kind: Service
metadata:
  name: oxios-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: oxios
  ports:
    - name: grpc
      port: 7443
      targetPort: grpc
---
# The workspaces, which every node must see at the same path.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: oxios-work
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: oxios
spec:
  replicas: 2
  serviceName: oxios-nodes
  selector:
    matchLabels:
      app.kubernetes.io/name: oxios
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oxios
    spec:
      # The pause before stopping, the drain, and time to end what is left.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Kubernetes unmasks /proc only in a pod with a user namespace of its own.
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Or each start would open keys.json to the group, and the kernel would refuse it.
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        # A rotation replaces the home's copy, so the Secret only seeds a new home.
        - name: root-key
          image: registry.example.com/oxios:0.2.0
          command:
            - sh
            - -ec
            - |
              umask 077
              mkdir -p /var/lib/oxios/home
              cd /var/lib/oxios/home
              if [ ! -e keys.json ]; then
                cat /etc/oxios/root-key/keys.json > .keys.json
                mv .keys.json keys.json
              fi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/oxios}
            - {name: root-key, mountPath: /etc/oxios/root-key, readOnly: true}
      containers:
        - name: kernel
          image: registry.example.com/oxios:0.2.0
          args: [serve]
          env:
            - {name: OXIOS_CONFIG, value: /etc/oxios/config/config.toml}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 9464}
          # The port opens once the node has joined, which may wait for a migration.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          # A node that loses the database rejoins by itself, so that is no reason to restart it.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # SIGTERM refuses new calls at once, so first let the Service stop sending them.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # The full tier: namespaces, mounts, and a fresh /proc for each sandbox.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            procMount: Unmasked
          volumeMounts:
            - {name: state, mountPath: /var/lib/oxios}
            - {name: work, mountPath: /srv/work}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/oxios/config, readOnly: true}
            - {name: tls, mountPath: /etc/oxios/tls, readOnly: true}
            - {name: database, mountPath: /etc/oxios/database, readOnly: true}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: oxios-work}}
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: oxios}}
        - {name: tls, secret: {secretName: oxios-tls, defaultMode: 0440}}
        - {name: database, secret: {secretName: oxios-database, defaultMode: 0440}}
        - {name: root-key, secret: {secretName: oxios-root-key, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
