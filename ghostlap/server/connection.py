"""One client's car. The simulator sends a frame only in answer to a reply, so each gets exactly one."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ghostlap.arrays import Image
from ghostlap.errors import first_line
from ghostlap.pilot import BadOutput, Command, Pilot
from ghostlap.recordings.images import BadImage, decode_frame
from ghostlap.recordings.leaving_out import MOVING_MPH
from ghostlap.reports.driving import Trouble
from ghostlap.server import transport
from ghostlap.server.monitoring import RoadWatch, Sample
from ghostlap.server.session import DrivenFrame, Session
from ghostlap.server.telemetry import ReplyWriter, Telemetry, read_telemetry

BAD_FRAMES_BEFORE_STOP = 5
# Past this, the socket is not read until the queue has been answered.
MAX_QUEUED_FRAMES = 256
_SLOW_MODEL_S = 0.02
_LONGEST_WAIT_FOR_FRESH_S = 0.03
_COMPLAINT_INTERVAL_S = 5.0


class _Arrival(NamedTuple):
    time_s: float
    # None while a person drives in the simulator's own window.
    telemetry: Telemetry | None


class _Driven(NamedTuple):
    telemetry: Telemetry
    frame: Image
    sample: Sample


class Connection:
    def __init__(self, reply: transport.Reply, session: Session, on_close: Callable[["Connection"], None]) -> None:
        # Set just before the server goes: the simulator keeps its last command for ever, and a held brake reverses.
        self.letting_go = False
        self.last_braked_s = -math.inf
        self._reply = reply
        self._session = session
        self._monitor = session.monitor
        self._report = session.notify
        self._pilot = Pilot(session.model, session.settings, session.throttle_model)
        self._by_person = False
        self._road_watch = RoadWatch()
        self._lap_timer = session.new_lap_timer()
        # The built-in simulator's own count, which may have begun before it connected.
        self._interventions = math.inf
        # It is studied once it has been answered.
        self._driven: _Driven | None = None
        self._on_close = on_close
        self._writer = ReplyWriter()
        self._bad_frames_in_a_row = 0
        self._last_complaint_s = -math.inf
        self._manual = False
        self._inbox = transport.Queue(MAX_QUEUED_FRAMES)
        self._closed = False
        transport.spawn(self._answer_all)

    def receive(self, telemetry: object) -> None:
        now_s = time.perf_counter()
        self._writer.learn_from(telemetry)
        self._inbox.put(_Arrival(now_s, None if telemetry in (None, {}) else read_telemetry(telemetry)))

    def close(self) -> None:
        self._closed = True
        # This only wakes `_answer_all`.
        self._inbox.put(_Arrival(0.0, None))
        self._lap_timer.finish()
        self._on_close(self)

    def _answer_all(self) -> None:
        """Runs beside `receive`, until the client has gone."""
        wait_for_fresh_s = 0.0
        while True:
            arrivals = self._take_arrivals(wait_for_fresh_s)
            if self._closed:
                return
            started_s = time.perf_counter()
            command = self._decide(arrivals)
            computing_s = time.perf_counter() - started_s
            wait_for_fresh_s = 0.0
            if computing_s > _SLOW_MODEL_S:
                # A frame that came in meanwhile is already old, and this reply will bring a fresh one.
                transport.sleep(0.001)
                if not self._inbox.empty():
                    wait_for_fresh_s = min(computing_s, _LONGEST_WAIT_FOR_FRESH_S)
            for arrival in arrivals:
                self._answer(arrival, command)
            # The replies are sent meanwhile.
            transport.sleep(0)
            if self._driven and not self._closed:
                try:
                    self._study(*self._driven)
                except Exception as error:  # Whatever went wrong, the next frame must be answered.
                    self._complain(f"A frame was not checked for the road's edge and the lap: {first_line(error)}")
            self._driven = None

    def _take_arrivals(self, wait_for_fresh_s: float) -> list[_Arrival]:
        arrivals = [self._inbox.get()]
        self._drain_into(arrivals)
        if wait_for_fresh_s:
            try:
                arrivals.append(self._inbox.get(timeout=wait_for_fresh_s))
            except transport.Empty:
                return arrivals
            self._drain_into(arrivals)
        return arrivals

    def _drain_into(self, arrivals: list[_Arrival]) -> None:
        arrivals.extend(self._inbox.get_nowait() for _ in range(self._inbox.qsize()))

    def _decide(self, arrivals: list[_Arrival]) -> Command:
        """One command for all that has queued, from the newest frame that can be used."""
        self._note_who_drives(arrivals)
        frames = [(time_s, telemetry) for time_s, telemetry in arrivals if telemetry]
        if not frames or self.letting_go:
            return Command(0.0, 0.0)
        for time_s, telemetry in reversed(frames):
            try:
                command = self._drive(telemetry, time_s)
            except Exception as error:  # Whatever went wrong, the frame must be answered.
                self._count_bad_frame(error)
                continue
            if self._bad_frames_in_a_row >= BAD_FRAMES_BEFORE_STOP:
                self._report("Frames are good again. Driving on.")
            self._bad_frames_in_a_row = 0
            return command
        time_s, newest = frames[-1]
        if self._bad_frames_in_a_row < BAD_FRAMES_BEFORE_STOP:
            return self._pilot.coast()
        return Command(0.0, 0.0) if math.isnan(newest.speed_mph) else self._pilot.stop(newest.speed_mph, time_s)

    def _note_who_drives(self, arrivals: list[_Arrival]) -> None:
        if any(arrival.telemetry is None for arrival in arrivals):
            self._pilot.reset()
        manual = arrivals[-1].telemetry is None
        self._session.heard_s = arrivals[-1].time_s
        self._session.manual = manual
        if manual and not self._manual:
            self._session.takeovers.count += 1
            self._report("You are driving. Let go of W and S to hand back.")
        elif self._manual and not manual:
            self._report("The model is driving.")
        self._manual = manual

    def _drive(self, telemetry: Telemetry, time_s: float) -> Command:
        frame = decode_frame(telemetry.jpeg)
        if math.isnan(telemetry.speed_mph):
            raise BadOutput("the telemetry's speed is missing, or is not one that a car can have")
        session, pilot = self._session, self._pilot
        # The model may have been loaded again, and the cockpit may have changed the rest.
        pilot.use(session.model)
        pilot.settings = session.settings
        pilot.halted = session.halted
        person = session.wheel.steering(time_s)
        command = pilot.step(frame, telemetry.speed_mph, time_s, person)
        self._by_person = person is not None
        sample = Sample(time_s, *command, telemetry.speed_mph, pilot.target_mph, self._by_person)
        session.latest = DrivenFrame(telemetry, sample)
        self._driven = _Driven(telemetry, frame, sample)
        self._count_put_backs(telemetry, time_s)
        self._monitor.observe(sample, telemetry.track.offset_m if telemetry.track else None)
        self._save_if_it_teaches(telemetry, command, time_s)
        return command

    def _answer(self, arrival: _Arrival, command: Command) -> None:
        if arrival.telemetry is None:
            self._reply("manual", {})
            return
        self._reply("steer", self._writer.steer(command, parked=self._session.halted and bool(arrival.telemetry.track)))
        if command.throttle < 0:
            self.last_braked_s = arrival.time_s
        self._monitor.count_frame(arrival.time_s, time.perf_counter() - arrival.time_s)
        if self._session.is_recording and arrival.telemetry.jpeg:
            self._session.takes[-1].add(arrival.telemetry, command, self._by_person)

    def _count_put_backs(self, telemetry: Telemetry, time_s: float) -> None:
        if not telemetry.track:
            return
        added = int(max(telemetry.track.interventions - self._interventions, 0))
        self._interventions = telemetry.track.interventions
        self._monitor.totals.put_back += added
        # A car that has stalled is put back as well.
        if added and telemetry.speed_mph >= MOVING_MPH:
            self._monitor.note_leaving_the_road(time_s, Trouble.LEFT_ROAD)
            self._session.takeovers.note_leaving_the_road(time_s)

    def _study(self, telemetry: Telemetry, frame: Image, sample: Sample) -> None:
        if not telemetry.track and self._road_watch.has_just_left(frame, sample.speed_mph, sample.time_s):
            self._session.takeovers.note_leaving_the_road(sample.time_s)
        if self._road_watch.is_off_road:
            self._monitor.note_leaving_the_road(sample.time_s, Trouble.SEEMS_OFF_ROAD)
        self._session.lap_timer = self._lap_timer
        self._lap_timer.observe(telemetry, frame, sample.steering, sample.time_s)

    def _save_if_it_teaches(self, telemetry: Telemetry, command: Command, time_s: float) -> None:
        session = self._session
        if self._by_person and telemetry.speed_mph >= MOVING_MPH and not session.halted:
            # Only the built-in simulator says where the car is.
            recorder = session.demo_corrections if telemetry.track else session.corrections
            session.takeovers.teach(recorder, telemetry, command, time_s)
        else:
            session.takeovers.let_go()

    def _count_bad_frame(self, error: Exception) -> None:
        self._monitor.totals.bad_frames += 1
        self._bad_frames_in_a_row += 1
        cause = f"the image {error}" if isinstance(error, BadImage) else first_line(error).rstrip(".")
        if self._bad_frames_in_a_row == BAD_FRAMES_BEFORE_STOP:
            advice = "Check the client's camera" if isinstance(error, BadImage) else "Check the model and the client"
            self._report(f"Stopping the car after {BAD_FRAMES_BEFORE_STOP} bad frames: {cause}. {advice}.")
        elif self._bad_frames_in_a_row == 1:
            self._complain(f"Coasting past a bad frame: {cause}.")

    def _complain(self, line: str) -> None:
        now_s = time.perf_counter()
        if now_s - self._last_complaint_s > _COMPLAINT_INTERVAL_S:
            self._last_complaint_s = now_s
            self._report(line)
