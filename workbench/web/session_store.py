"""Every open tab's session, kept within a budget where the tabs are strangers'."""

from collections import OrderedDict
from threading import Lock

from workbench.schema.limits import PUBLIC_RESULTS_BYTES, PUBLIC_TABS
from workbench.web.session import TabSession


class SessionStore:
    def __init__(self, *, public: bool) -> None:
        self._public, self._lock = public, Lock()
        self._by_session: OrderedDict[str | None, TabSession] = OrderedDict()

    def of(self, session: str | None) -> TabSession:
        with self._lock:
            if session not in self._by_session:
                self._by_session[session] = TabSession()
            self._by_session.move_to_end(session)
            if self._public:
                self._trim(keep=session)
            return self._by_session[session]

    def leave(self, session: str | None) -> None:
        with self._lock:
            tab = self._by_session.pop(session, None)
        if tab:
            tab.close()

    def _trim(self, keep: str | None) -> None:
        """A script never says that it has left. The largest go first, so that a flood drowns itself."""
        tabs = self._by_session
        while True:
            heavy = sum(each.held_bytes for each in tabs.values()) > PUBLIC_RESULTS_BYTES
            if not (heavy or len(tabs) > PUBLIC_TABS):
                return
            idle = [name for name, each in tabs.items() if name != keep and not each.is_running]
            if not idle:
                return
            tabs.pop(max(idle, key=lambda name: tabs[name].held_bytes) if heavy else idle[0]).close()
