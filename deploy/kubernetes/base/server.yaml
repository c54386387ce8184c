apiVersion: v1
kind: Service
metadata: {name: muster, namespace: muster}
spec:
  type: NodePort
  selector: {app.kubernetes.io/name: muster}
  ports: [{name: api, port: 7470, nodePort: 30470}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: muster, namespace: muster}
spec:
  serviceName: muster
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: muster}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster}
    spec:
      serviceAccountName: muster
      # Kubernetes would set MUSTER_PORT and the like.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: muster
          image: muster
          args: [serve, --listen=0.0.0.0:7470, --tls-cert=/etc/muster-tls/tls.crt, --tls-key=/etc/muster-tls/tls.key]
          env:
            - {name: MUSTER_CONFIG, value: /etc/muster/config.yaml}
            - {name: MUSTER_DATA_DIR, value: /var/lib/muster/data}
          ports: [{containerPort: 7470}]
          readinessProbe:
            httpGet: {path: /healthz, port: 7470, scheme: HTTPS}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/muster, readOnly: true}
            - {name: tls, mountPath: /etc/muster-tls, readOnly: true}
            - {name: data, mountPath: /var/lib/muster}
      volumes:
        - {name: config, configMap: {name: muster}}
        - {name: tls, secret: {secretName: muster-tls}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
