# Waggle's configuration. Check it with `waggle config check /etc/waggle/waggle.yaml`
# and apply it with `systemctl reload waggle`. Every key is described in
# /usr/share/doc/waggle/docs.
#
# With no users, the broker listens on loopback only and accepts any login.
data: /var/lib/waggle
