# An example. A host may be in several groups.
all:
  vars:
    nodehouse_package: nodehouse.deb
    nodehouse_url: https://head
    nodehouse_ca: /etc/nodehouse/portal.pem
    nodehouse_head_files: [portal.pem, portal.key]
    nodehouse_head_settings: |
      [web]
      listen = "0.0.0.0:443"
      public_url = "https://head"
      tls_cert_file = "portal.pem"
      tls_key_file = "portal.key"
  children:
    nodehouse_heads:
      hosts:
        head:
    nodehouse_login:
      hosts:
        login:
    nodehouse_compute:
      hosts:
        cn[01:02]:
