# The image's configuration. Mount your own over /etc/waggle/waggle.yaml.
data: /var/lib/waggle
acceptors:
  - address: 0.0.0.0:5672
  - address: 0.0.0.0:61613
http:
  address: 0.0.0.0:8161
users:
  - name: admin
    password: {env: WAGGLE_PASSWORD}
    roles: [admin]
