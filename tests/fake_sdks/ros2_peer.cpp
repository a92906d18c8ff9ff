/* A ROS 2 peer on Fast DDS, the default middleware, with the QoS that ROS 2 gives each role.

   Usage: ros2_peer (sensor|latched|subscribe) TOPIC TYPE ...
   Packets on standard input and output are a uint32 endpoint index, a uint32 length and CDR bytes.
   A Detection3DArray is also decoded here with Fast CDR, and sent as text with index DECODED. */
#include <fastcdr/Cdr.h>
#include <fastcdr/FastBuffer.h>
#include <fastdds/rtps/transport/UDPv4TransportDescriptor.h>
#include <fastrtps/utils/IPLocator.h>
#include <unistd.h>

#include <fastdds/dds/domain/DomainParticipant.hpp>
#include <fastdds/dds/domain/DomainParticipantFactory.hpp>
#include <fastdds/dds/publisher/DataWriter.hpp>
#include <fastdds/dds/publisher/Publisher.hpp>
#include <fastdds/dds/subscriber/DataReader.hpp>
#include <fastdds/dds/subscriber/DataReaderListener.hpp>
#include <fastdds/dds/subscriber/SampleInfo.hpp>
#include <fastdds/dds/subscriber/Subscriber.hpp>

using namespace eprosima::fastdds::dds;
using namespace eprosima::fastrtps::rtps;
using eprosima::fastcdr::Cdr;
using std::string;

static const uint32_t DECODED = 0xFFFFFFFF;
static FILE *output;

struct CdrType : TopicDataType {
    CdrType(const char *name) { setName(name), m_typeSize = 1024, m_isGetKeyDefined = false; }
    bool serialize(void *data, SerializedPayload_t *payload) override {
        payload->length = ((string *)data)->copy((char *)payload->data, payload->max_size);
        return true;
    }
    bool deserialize(SerializedPayload_t *payload, void *data) override {
        ((string *)data)->assign((char *)payload->data, payload->length);
        return true;
    }
    std::function<uint32_t()> getSerializedSizeProvider(void *data) override {
        return [data] { return (uint32_t)((string *)data)->size(); };
    }
    void *createData() override { return new string; }
    void deleteData(void *data) override { delete (string *)data; }
    bool getKey(void *, InstanceHandle_t *, bool) override { return false; }
};

/* Returns a line per detection: stamp, frame, id, first class, and the box's z and height. */
static string decode_detections(string bytes) {
    eprosima::fastcdr::FastBuffer buffer(&bytes[0], bytes.size());
    Cdr cdr(buffer, Cdr::DEFAULT_ENDIAN, Cdr::DDS_CDR);
    int32_t seconds;
    uint32_t nanoseconds, detection_count, hypothesis_count;
    string frame_id, class_id, first_class_id, id, lines;
    double score, pose_with_covariance[7 + 36], box[7 + 3];
    cdr.read_encapsulation() >> seconds >> nanoseconds >> frame_id >> detection_count;
    while (detection_count--) {
        cdr >> seconds >> nanoseconds >> frame_id >> hypothesis_count;
        for (uint32_t index = 0; index < hypothesis_count; index++) {
            (cdr >> class_id >> score).deserializeArray(pose_with_covariance, 43);
            if (index == 0) first_class_id = class_id;
        }
        cdr.deserializeArray(box, 10) >> id;
        lines += std::to_string(seconds * 1000000000LL + nanoseconds) + "," + frame_id + "," + id + "," +
                 first_class_id + "," + std::to_string(box[2]) + "," + std::to_string(box[9]) + "\n";
    }
    return lines;
}

static void send_packet(uint32_t index, const string &body) {
    uint32_t header[] = {index, (uint32_t)body.size()};
    string packet = string((char *)header, sizeof header) + body;
    fwrite(packet.data(), 1, packet.size(), output);
    fflush(output);
}

struct Forwarder : DataReaderListener {
    uint32_t index;
    Forwarder(uint32_t index) : index(index) {}
    void on_data_available(DataReader *reader) override {
        string bytes;
        SampleInfo info;
        while (reader->take_next_sample(&bytes, &info) == ReturnCode_t::RETCODE_OK) {
            if (!info.valid_data) continue;
            send_packet(index, bytes);
            if (reader->type().get_type_name() == "vision_msgs::msg::dds_::Detection3DArray_")
                send_packet(DECODED, decode_detections(bytes));
        }
    }
};

/* The defaults are every interface, multicast discovery and shared memory. This is loopback only. */
static DomainParticipant *create_participant() {
    auto transport = std::make_shared<eprosima::fastdds::rtps::UDPv4TransportDescriptor>();
    transport->interfaceWhiteList = {"127.0.0.1"};
    transport->sendBufferSize = 1 << 20;
    Locator_t loopback;
    IPLocator::setIPv4(loopback, "127.0.0.1");
    DomainParticipantQos qos;
    qos.transport().use_builtin_transports = false;
    qos.transport().user_transports = {transport};
    qos.wire_protocol().builtin.metatrafficUnicastLocatorList.push_back(loopback);
    qos.wire_protocol().builtin.initialPeersList.push_back(loopback);
    return DomainParticipantFactory::get_instance()->create_participant(0, qos);
}

int main(int argument_count, char **arguments) {
    output = fdopen(dup(1), "wb");  /* Fast DDS logs to standard output. */
    dup2(2, 1);
    DomainParticipant *participant = create_participant();
    Publisher *publisher = participant->create_publisher(PUBLISHER_QOS_DEFAULT);
    Subscriber *subscriber = participant->create_subscriber(SUBSCRIBER_QOS_DEFAULT);
    std::vector<DataWriter *> writers(argument_count / 3);
    for (uint32_t index = 0; index < writers.size(); index++) {
        string role = arguments[3 * index + 1], name = arguments[3 * index + 2];
        const char *type_name = arguments[3 * index + 3];
        if (participant->find_type(type_name).empty()) TypeSupport(new CdrType(type_name)).register_type(participant);
        Topic *topic = participant->create_topic("rt" + name, type_name, TOPIC_QOS_DEFAULT);
        if (role == "subscribe") {
            DataReaderQos qos;
            qos.reliability().kind = RELIABLE_RELIABILITY_QOS;
            qos.history().depth = 10;
            qos.endpoint().history_memory_policy = PREALLOCATED_WITH_REALLOC_MEMORY_MODE;
            qos.data_sharing().off();
            subscriber->create_datareader(topic, qos, new Forwarder(index));
        } else {
            DataWriterQos qos;
            qos.reliability().kind = role == "latched" ? RELIABLE_RELIABILITY_QOS : BEST_EFFORT_RELIABILITY_QOS;
            qos.durability().kind = role == "latched" ? TRANSIENT_LOCAL_DURABILITY_QOS : VOLATILE_DURABILITY_QOS;
            qos.endpoint().history_memory_policy = PREALLOCATED_WITH_REALLOC_MEMORY_MODE;
            qos.data_sharing().off();
            writers[index] = publisher->create_datawriter(topic, qos);
        }
    }
    for (uint32_t header[2]; fread(header, sizeof header, 1, stdin) == 1;) {
        string bytes(header[1], 0);
        if (fread(&bytes[0], 1, bytes.size(), stdin) == bytes.size()) writers.at(header[0])->write(&bytes);
    }
    participant->delete_contained_entities();
    DomainParticipantFactory::get_instance()->delete_participant(participant);
}
