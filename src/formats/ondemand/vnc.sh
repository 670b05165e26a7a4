#!/bin/bash
# Starts the desktop's X server, TigerVNC's or TurboVNC's. Its arguments are further options.

start_vnc() {
    local tool
    if ! tool=$(type -P vncpasswd || type -P tigervncpasswd) || ! type -P Xvnc >/dev/null; then
        echo "A desktop needs Xvnc and vncpasswd, and $HOSTNAME lacks one of them." >&2
        return 1
    fi
    password=$(create_passwd 8) port=$(find_port localhost) || return
    export XAUTHORITY=$PWD/Xauthority
    (
        umask 077
        "$tool" -f <<<"$password" >vnc.passwd
        # One cookie, for any address and display.
        { printf '\377\377\0\0\0\0\0\022MIT-MAGIC-COOKIE-1\0\020'; head -c 16 /dev/urandom; } >"$XAUTHORITY"
    )
    : >vnc.display
    Xvnc -displayfd 3 -auth "$XAUTHORITY" -nolisten tcp -rfbport "$port" -rfbauth vnc.passwd -SecurityTypes VncAuth \
        "$@" 3>vnc.display &>vnc.log &
    until read -r display <vnc.display; do
        kill -0 $! 2>/dev/null || { cat vnc.log >&2; return 1; }
        sleep 0.1
    done
    export DISPLAY=:$display
}
