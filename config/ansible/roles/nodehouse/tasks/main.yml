- name: Copy the package
  ansible.builtin.copy:
    src: "{{ nodehouse_package }}"
    dest: /var/cache/nodehouse.deb
    mode: "0644"

- name: Install it
  ansible.builtin.command: dpkg --skip-same-version --force-confold --install /var/cache/nodehouse.deb
  register: nodehouse_installed
  changed_when: "'Setting up' in nodehouse_installed.stdout"
  environment: { LC_ALL: C }

- name: Set it up
  ansible.builtin.include_tasks: "{{ nodehouse_part }}.yml"
