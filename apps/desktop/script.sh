export XAUTHORITY=$NODEHOUSE_APP_TMP/xauthority XDG_RUNTIME_DIR=$NODEHOUSE_APP_TMP
unset DBUS_SESSION_BUS_ADDRESS SESSION_MANAGER WAYLAND_DISPLAY
# Anyone on the node can reach an X server, so it demands a cookie. The server reads that before it has a number.
allow() { xauth -q <<<"add $1 . ${NODEHOUSE_APP_SECRET:0:32}"; }
touch "$XAUTHORITY" && allow :0 && mkfifo "$NODEHOUSE_APP_TMP/display" || exit

Xvnc -displayfd 3 -auth "$XAUTHORITY" -nolisten tcp -rfbport -1 -rfbunixpath "$NODEHOUSE_APP_SOCKET" -rfbunixmode 0600 \
    -SecurityTypes None -UseBlacklist=0 -AlwaysShared -geometry 1280x800 -depth 24 3>"$NODEHOUSE_APP_TMP/display" &
trap 'kill $server 2>/dev/null' EXIT
server=$!
read -r number <"$NODEHOUSE_APP_TMP/display" || exit
export DISPLAY=:$number
allow "$DISPLAY"

for session in xfce4-session mate-session startlxqt icewm-session; do
    if command -v "$session" >/dev/null; then
        $(command -v dbus-run-session) "$session"
        exit
    fi
done
if command -v openbox >/dev/null; then
    openbox --startup xterm
else
    xterm -geometry 160x50
fi
