- name: Copy the head's files
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /etc/nodehouse/
    group: nodehouse
    mode: "0640"
  loop: "{{ nodehouse_head_files }}"
  diff: false
  notify: Restart the head

- name: Write the head's settings
  ansible.builtin.copy:
    content: "{{ nodehouse_head_settings }}\n"
    dest: /etc/nodehouse/head.toml
    group: nodehouse
    mode: "0640"
  diff: false
  notify: Restart the head

- name: Check them
  ansible.builtin.command: runuser -u nodehouse -- nodehouse config check
  changed_when: false

- name: Start the head
  ansible.builtin.systemd:
    name: nodehouse-head
    enabled: true
    state: started
