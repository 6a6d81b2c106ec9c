"""The OPC UA server: one event per verdict, and methods to fetch missed verdicts."""

import time
from pathlib import Path
from typing import Any

from asyncua import Server, ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.internal_server import InternalServer

from gradeline.monitoring.alarms import ALARM_HOLD_S
from gradeline.outputs.plant.base import PlantOutput, SendReply
from gradeline.outputs.plant.delivery_state import CheckpointFile
from gradeline.outputs.plant.messages import Start, Verdict
from gradeline.outputs.plant.opcua.certificates import CertificateStore, get_default_uri
from gradeline.outputs.plant.opcua.nodes import AddressSpace
from gradeline.outputs.plant.replay_buffer import Cursor, ReplayBuffer
from gradeline.settings.plant import OpcUaSettings
from gradeline.store.writer import format_timestamp
from gradeline_stages.core.errors import GradelineError

ENCRYPTED_POLICIES = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
FINAL_PUBLISH_DELAY_S = 1.5  # at a stop, for subscriptions to publish


class _NoRegistrationServer(InternalServer):
    """asyncua would let a client that was never admitted register a server."""

    def register_server(self, *_: Any, **__: Any) -> None:
        raise ServiceError(ua.StatusCodes.BadServiceUnsupported)


class OpcUaOutput(PlantOutput[Verdict]):
    def __init__(
        self, start: Start, send_reply: SendReply, checkpoint_file: CheckpointFile
    ) -> None:
        super().__init__(send_reply, checkpoint_file)
        self._settings = OpcUaSettings(**start.settings)
        self._start_timestamp = format_timestamp(start.started_at)
        self._certificates: CertificateStore | None = None
        self._server = Server(_NoRegistrationServer(user_manager=self))
        self._replay_buffer = ReplayBuffer(start.store)
        self._nodes = AddressSpace(
            self._server, self._replay_buffer, Cursor(graded_at=self._start_timestamp), send_reply
        )
        self._unread_since: float | None = None  # the first event since a client last asked
        self._fired_at = self._rejected_at = -ALARM_HOLD_S
        self._rejection_reason = ""

    async def open(self) -> int:
        settings = self._settings
        server = self._server
        if settings.certificates:
            self._certificates = CertificateStore(Path(settings.certificates), settings.host)
        await server.init()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        server.set_endpoint(f"opc.tcp://{host}:{settings.port}/gradeline/")
        server.set_server_name("Gradeline")
        server.application_type = ua.ApplicationType.Server
        server.set_identity_tokens([ua.AnonymousIdentityToken])
        if self._certificates:
            await server.load_certificate(self._certificates.server_certificate, "der")
            await server.load_private_key(self._certificates.key_file)
        server.set_security_policy(
            ENCRYPTED_POLICIES if self._certificates else [ua.SecurityPolicyType.NoSecurity]
        )
        await server.set_application_uri(
            self._certificates.application_uri if self._certificates else get_default_uri()
        )
        await self._nodes.create()
        try:
            await server.start()
        except OSError as error:
            raise GradelineError(f"cannot listen on {host}:{settings.port}: {error}") from error
        assert server.bserver and server.bserver.port
        self._listener = server.bserver
        return server.bserver.port

    def get_user(self, *_: Any, certificate: bytes | None = None, **__: Any) -> User | None:
        """asyncua asks this for each session, with the certificate that secures its channel."""
        if self._certificates and (reason := self._certificates.get_rejection_reason(certificate)):
            self._rejection_reason = reason
            self._rejected_at = time.monotonic()
            return None
        self._rejected_at = -ALARM_HOLD_S
        return User(UserRole.User)

    async def handle_verdict(self, verdict: Verdict) -> None:
        checkpoint = self.checkpoint
        line = bytes(verdict.line)
        self._replay_buffer.add(line)
        if not self._replay_buffer.has_store:
            checkpoint.drop_through(verdict.sequence - 1)
        if verdict.sequence <= checkpoint.settled_sequence:
            return  # an earlier process has fired its event
        await self._nodes.publish_result(line, verdict.sequence, self._start_timestamp)
        self._fired_at = time.monotonic()
        self._unread_since = self._unread_since or self._fired_at
        checkpoint.delivered += verdict.sequence - checkpoint.settled_sequence
        checkpoint.settled_sequence = verdict.sequence

    async def run_periodic_tasks(self) -> None:
        await self._nodes.update_state(self.state)
        if self._unread_since and self._get_last_request_time() > self._unread_since:
            self._unread_since = None

    def get_error_message(self) -> str | None:
        now = time.monotonic()
        timeout_s = self._settings.timeout_s
        if now - self._rejected_at < ALARM_HOLD_S:
            return f"a client was refused: {self._rejection_reason}"
        if self._unread_since and now - self._unread_since > timeout_s:
            return f"no client has taken the results for {timeout_s:g} s"
        return None

    def get_progress(self) -> float | None:
        last_at = max(self._fired_at, self._nodes.fetched_at)
        has_readers = (
            self._get_last_request_time() and time.monotonic() - last_at < FINAL_PUBLISH_DELAY_S
        )
        return last_at if has_readers or self._unread_since else None

    async def close(self) -> None:
        await self._listener.stop()

    def _get_last_request_time(self) -> float:
        """Return the time of the last request of any session. Subscribers re-request at once."""
        processors = [client.processor for client in self._listener.clients]
        active = [
            processor
            for processor in processors
            if processor and processor.session and processor.session.is_activated()
        ]
        return max((processor.session_last_activity or 0 for processor in active), default=0)
