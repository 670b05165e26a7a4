# ansible-playbook -i inventory.yml site.yml
# Heads come first, since they must be upgraded before agents. See docs/install.md.
- name: Heads
  hosts: nodehouse_heads
  become: true
  serial: 1
  roles: [nodehouse]

- name: Login and compute nodes
  hosts: nodehouse_login:nodehouse_compute
  become: true
  roles:
    - role: nodehouse
      nodehouse_part: agent
