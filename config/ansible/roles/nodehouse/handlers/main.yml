- name: Restart the head
  ansible.builtin.systemd:
    name: nodehouse-head
    state: restarted

- name: Restart the agent
  ansible.builtin.systemd:
    name: nodehouse-agent
    state: restarted
