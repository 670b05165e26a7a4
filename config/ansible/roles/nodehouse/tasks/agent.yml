- name: Write the agent's settings
  ansible.builtin.copy:
    content: "heads = {{ nodehouse_heads | to_json }}\n{{ nodehouse_agent_settings }}\n"
    dest: /etc/nodehouse/agent.toml
    mode: "0644"
    validate: nodehouse config check --agent %s
  notify: Restart the agent

- name: See whether the node has joined
  ansible.builtin.stat:
    path: /var/lib/nodehouse-agent/membership.json
  register: nodehouse_membership

- name: Invite it
  when: not nodehouse_membership.stat.exists
  block:
    - name: Ask the head for a join token
      ansible.builtin.shell: >-
        NODEHOUSE_TOKEN=$(runuser -u nodehouse -- nodehouse admin-token)
        nodehouse node invite --approved --hours 1 --role {{ nodehouse_roles | join(',') }} --json
      environment:
        NODEHOUSE_URL: "{{ nodehouse_url }}"
        NODEHOUSE_CA: "{{ nodehouse_ca }}"
      delegate_to: "{{ groups['nodehouse_heads'] | first }}"
      register: nodehouse_invitation
      # The head may still be starting.
      until: nodehouse_invitation.rc == 0
      retries: 5
      delay: 2

    - name: Hand it to the agent
      ansible.builtin.copy:
        content: "NODEHOUSE_JOIN={{ (nodehouse_invitation.stdout | from_json).token }}\n"
        dest: /etc/nodehouse/join
        mode: "0600"
      no_log: true
      notify: Restart the agent

- name: Enable the agent
  ansible.builtin.systemd:
    name: nodehouse-agent
    enabled: true
  notify: Restart the agent
